"""Private. Towns, planner, expert, recorder and benchmark, written once above the backends."""
