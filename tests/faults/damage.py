"""Ways to damage a stored file, also below a zip's checksums, where only validation can notice."""

import io
import json
import zipfile

import numpy as np

ODD_VALUES = (None, True, -1, 0, 7, 1.5, 10**12, 10**30, 1e308, float("nan"), "", "x", "../x", [], [1], {}, {"x": 1})


def members(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(named, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, member in named.items():
            archive.writestr(zipfile.ZipInfo(name), member, method)
    return content.getvalue()


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def edit_json(path, change, member=None):
    """`change` alters the document in place."""
    named = members(path.read_bytes()) if member else {None: path.read_bytes()}
    change(document := json.loads(named[member]))
    text = json.dumps(document).encode()
    path.write_bytes(zipped(named | {member: text}) if member else text)


def _changed_json(content, random):
    holder = document = json.loads(content)
    while True:
        key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key] and random.random() < 0.85):
            break
        holder = holder[key]
    if random.random() < 0.7:
        holder[key] = random.choice(ODD_VALUES)
    else:
        value = holder.pop(key)
        if isinstance(holder, dict) and random.random() < 0.6:
            holder[key + "x"] = value
    return json.dumps(document).encode()


def _changed_array(content, random):
    array = np.load(io.BytesIO(content))
    if array.dtype.kind == "S":  # An episode's facts.
        return npy(np.array(_changed_json(array.item(), random)))
    return npy(random.choice([array[None], array.ravel()[:1], array.ravel()[:0], np.zeros(array.shape, "U1"), 3.0]))


def damaged(content, random):
    if content.startswith(b"PK") and random.random() < 0.7:
        name = random.choice(list(named := members(content)))
        return zipped(named | {name: damaged(named[name], random)})
    if content.startswith(b"{") and random.random() < 0.7:
        return _changed_json(content, random)
    if content.startswith(b"\x93NUMPY") and random.random() < 0.4:
        return _changed_array(content, random)
    if random.random() < 0.2:
        return content[: random.randrange(len(content))]
    # Headers and a zip's directory are small, and are where most can go wrong.
    places = range(len(content))
    changed = bytearray(content)
    changed[random.choice(random.choice([places, places[:128], places[-200:]]))] ^= random.choice(
        [1, 2, 8, 32, 128, 255]
    )
    return bytes(changed)
