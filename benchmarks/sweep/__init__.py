"""Every source and operation, through each interface, beside its fastest peer. `cases.py` has the table."""
