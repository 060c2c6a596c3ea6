"""Small values and geometry that all the models share."""
