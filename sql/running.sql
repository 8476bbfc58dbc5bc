-- Facts that never expire, on one timeline with the decisions. A decision's facts are a stretch of it.
SELECT *, $decision_position AS position FROM $decisions
UNION ALL BY NAME
SELECT *, $fact_position AS position FROM $facts
