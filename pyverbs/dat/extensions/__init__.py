"""The extensions that come with the package."""
