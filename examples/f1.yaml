# Formula 1 from the Ergast database, as its raw tables. Put this file beside them, and run:
#   salient convert --schema f1.yaml --labels labels/dnf.csv data/dnf
version: 1
nodes:
  driver: {file: drivers.csv, id: driverId, time: dob, features: []}
  constructor: {file: constructors.csv, id: constructorId, categorical: [nationality]}
  circuit: {file: circuits.csv, id: circuitId, features: [lat, lng, alt], fill: mean}
  race:
    file: races.csv
    id: raceId
    time: date
    keys: {circuitId: circuit}
    features: [round]
  result:
    file: results.csv
    id: resultId
    keys: {driverId: driver, raceId: race, constructorId: constructor}
    time_from: raceId
    features: [grid, position, positionOrder, laps]
    categorical: [statusId]
    max_categories: 12
    fill: mean
  standing:
    file: driver_standings.csv
    id: driverStandingsId
    keys: {driverId: driver, raceId: race}
    time_from: raceId
    features: [position]
  qualifying:
    file: qualifying.csv
    id: qualifyId
    keys: {driverId: driver, raceId: race, constructorId: constructor}
    time_from: raceId
    features: [position]
labels: {file: labels/dnf.csv, node: driver, id: driverId, time: date, label: label}
