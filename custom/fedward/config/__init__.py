"""The settings of a study and of a site, with their defaults and limits."""
