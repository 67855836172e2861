"""What lets an audit be a scorer."""


class AuditScorer:
    """An audit whose call takes `sample_weight` and ignores it: each row is a person."""

    def _accept_sample_weight(self) -> bool:
        # A search with several scorers calls this on each; it has no public form.
        return True
