"""What runs beside the user's cells: in a worker, or in the host before the first switch."""
