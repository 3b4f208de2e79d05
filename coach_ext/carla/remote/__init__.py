"""Private. What the real backends share: servers that are started, watched and restarted."""
