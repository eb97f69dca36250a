"""The bundled graders. Change a grader's `revision` whenever one of its grades could change."""
