"""A compact re-implementation of Make-A-Voice (Huang et al., ACL 2024)."""
