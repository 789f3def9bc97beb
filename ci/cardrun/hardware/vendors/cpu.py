"""Running without cards. A job gets as many slots as it asks for, and leases nothing."""

from cardrun.hardware.vendor import Vendor

CPU = Vendor(name="cpu", maker="cpu")
