"""SequenceFiles, without a JVM."""
