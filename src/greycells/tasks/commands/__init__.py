"""What the tasks' commands share. They import the library only when they run."""
