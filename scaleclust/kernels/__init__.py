"""The JIT decorator, and the compiled routines that several stages share."""
