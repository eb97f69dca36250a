"""The bundled graders, which give a reply its reward by comparing text, running code or asking a judge.
Change a grader's `revision` whenever one of its grades could change."""
