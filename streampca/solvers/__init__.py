"""The routes to the components, and the planner that picks one."""
