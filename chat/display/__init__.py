"""What any command draws: the live answer, Markdown, the tree, rankings and notices."""
