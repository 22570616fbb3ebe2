"""Contact sheets and plots of stores, and the frames of a rendered forecast."""
