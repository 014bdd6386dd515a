"""The order of a search for kernel settings, and the winners that are kept. Neither touches a device."""
