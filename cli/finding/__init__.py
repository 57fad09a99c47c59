"""Finds a command's deployment: in the azd environment, or wherever `az login` reaches."""
