"""`coach convert` for the CoRL2017 dataset, with the flags of Coach's carla_dataset_to_replay_buffer.py."""

import argparse
import sys

from coach_ext.cli.main import main

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-d", "--dataset_root", required=True, help="the unpacked folder, or the .tar.gz")
    parser.add_argument("-o", "--output_path", default="datasets/carla_cil", help="default: where CARLA_CIL looks")
    arguments = parser.parse_args()
    sys.exit(main(["convert", f"--output={arguments.output_path}", "--", arguments.dataset_root]))
