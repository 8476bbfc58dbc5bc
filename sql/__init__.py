"""The query templates. `pitjoin.planning.templates` fills their holes."""
