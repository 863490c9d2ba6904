"""What runs inside a box. The host sends these files as text, so they import only Python and each other."""
