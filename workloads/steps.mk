# A build whose graph is known. Its steps sleep, so that a busy machine does not change it.
# `make -j4 -f steps.mk TABLES=0` leaves the time of one step out.
SCHEMA := 0.8
TABLES := 1.5
DOCS := 0.9

app: tables docs assets
	sleep 0.3

schema:
	sleep $(SCHEMA)

tables: schema
	sleep $(TABLES)

docs assets: schema
	sleep $(DOCS)
