- id: pitjoin-validate
  name: pitjoin validate
  description: Rejects features that could read the future. It checks the spec alone, so it needs no data.
  entry: pitjoin validate --no-data --all
  language: python
  files: (^|/)features\.(py|json)$
  require_serial: true
