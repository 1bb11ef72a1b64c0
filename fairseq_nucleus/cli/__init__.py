"""`fairseq-nucleus`: one file for each subcommand. Each imports its work only when it runs."""
