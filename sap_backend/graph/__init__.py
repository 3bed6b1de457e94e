"""What tools share: walks over the index, protection, missing columns, differences, and paging."""
