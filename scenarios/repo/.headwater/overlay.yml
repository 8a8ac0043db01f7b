# This repository's changes to taxonomy.yml.
language:
  retired_terms:
    debtor: customer
    cents: minor units
