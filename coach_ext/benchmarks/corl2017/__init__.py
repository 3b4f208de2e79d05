"""CoRL2017 and NoCrash: their criteria, their scores and the official runner's files."""
