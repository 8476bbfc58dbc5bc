"""The `pitjoin` command. Only this stage prints."""
