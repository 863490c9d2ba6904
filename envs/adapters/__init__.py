"""Text environments in the shapes that other libraries train on."""
