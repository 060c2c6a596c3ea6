"""Face results in the forms that other programs take."""
