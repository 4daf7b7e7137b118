"""The model file, and writing files so that no failure leaves half of one."""
