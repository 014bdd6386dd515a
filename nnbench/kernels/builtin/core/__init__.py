"""What every planner builds on: launches, bindings, templates and the preludes."""
