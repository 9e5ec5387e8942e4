"""The pictures of the primer."""
