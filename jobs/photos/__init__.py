"""The jobs around `faces`: packing, copies, galleries, groups and the report."""
