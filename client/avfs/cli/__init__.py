"""The `avfs` command. Scripts may rely on its output; these modules are not an API."""
