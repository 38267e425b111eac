"""`devwidget selftest`: the product's main jobs on one device, through real kernels."""
