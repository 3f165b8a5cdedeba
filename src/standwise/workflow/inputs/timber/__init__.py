"""From the settings and the tree sheet to the steps that give each tree its quantities."""
