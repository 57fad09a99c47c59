"""Each test here takes one guard out of the app, and shows that the judges then notice."""
