"""Turn the settings and the tree sheet into the steps that give each tree its quantities."""
