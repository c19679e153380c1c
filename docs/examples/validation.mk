LIMIT ?= 3

# A failed gate still writes the report, and make would then take it as up to date.
# So the target is a stamp, which is touched only after every gate has passed.
out/validated: sample_data/study.csv
	rm -f $@
	prederr report $< --units mg/L --predicted covariate \
		--require 'record.rmse <= $(LIMIT)' --require 'counts.unscored <= 1%' -o out/report.html
	touch $@
