# Keep a clone of prederr in tools/prederr, as a submodule for instance.
validate:
  image: python:3.15
  variables:
    GIT_SUBMODULE_STRATEGY: normal
  script:
    - pip install ./tools/prederr
    - prederr report sample_data/study.csv --units mg/L --predicted covariate --require 'record.rmse <= 3' --require 'counts.unscored <= 1%' -o report.html --junit gates.xml
  artifacts:
    when: always
    paths: [report.html]
    reports:
      junit: gates.xml
