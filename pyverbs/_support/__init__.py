"""What every layer shares: errors, checks of arguments, deadlines and buffers."""
