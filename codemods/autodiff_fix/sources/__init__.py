"""Finding, decoding, splicing and writing the files that people keep their code in."""
