"""What every page builds on: permissions, routes, forms, paging and links."""
