add:
  regimes.language.plain.retired_terms:
    - {term: cuppa, replacement: cup of tea, reason: It is slang.}
