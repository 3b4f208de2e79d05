"""Private. Finds and runs preset files, applies overrides, and knows Coach's old spellings."""
