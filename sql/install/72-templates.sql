
-- The templates that come with vdb. Speeds are in km/h and lengths in metres, whatever the device's units.

INSERT INTO vdb.templates (shipped, name, description, definition) VALUES

-- SMode's digits turn on speed, cadence, altitude, power, balance, pedalling index, cycling data,
-- US units and air pressure. Before version 1.06, Mode's three digits give cadence (0) or altitude (1),
-- speed and US units. Interval 238 marks beat-to-beat data, and 204 a file that has only laps.
(true, 'polar-hrm', 'Polar heart-rate monitors, versions 1.02 to 1.07', $${
  "extensions": ["hrm"],
  "encoding": "windows-1252",
  "fields": [
    {"name": "version", "key": "Version"},
    {"name": "monitor", "key": "Monitor"},
    {"name": "smode", "key": "SMode"},
    {"name": "mode", "key": "Mode", "hidden": true},
    {"name": "us_units", "pattern": "^(?:SMode=\\d{7}|Mode=\\d\\d)(1)", "hidden": true},
    {"name": "date", "key": "Date", "hidden": true},
    {"name": "clock", "key": "StartTime", "hidden": true},
    {"name": "interval", "key": "Interval", "type": "number", "unit": "s; 238 is beat to beat"},
    {"name": "duration", "key": "Length", "type": "number", "unit": "s"},
    {"name": "max_heart_rate", "key": "MaxHR", "type": "number", "unit": "1/min"},
    {"name": "rest_heart_rate", "key": "RestHR", "type": "number", "unit": "1/min"},
    {"name": "vo2_max", "key": "VO2max", "type": "number", "unit": "ml/kg/min"},
    {"name": "weight", "key": "Weight", "type": "number", "unit": "kg"},
    {"name": "note", "pattern": "^\\[Note\\]\\s*((?s:.*?))^\\["}
  ],
  "start": {"value": "{date} {clock}", "formats": ["%Y%m%d %H:%M:%S%.f"]},
  "series": [
    {
      "name": "measurements", "when": {"interval": {"not": "^(238|204)$"}},
      "after": "[HRData]", "until": "[", "time": {"interval": "{interval}"},
      "channels": [
        {"name": "heart_rate", "unit": "1/min"},
        {"when": {"smode": "^1"}},
        {"when": {"mode": "^.1"}},
        {"name": "speed", "unit": "km/h", "same_column": true, "scale": 0.1, "when": {"smode": "^1", "us_units": "^$"}},
        {"name": "speed", "same_column": true, "scale": 0.1609344, "when": {"smode": "^1", "us_units": "1"}},
        {"name": "speed", "same_column": true, "scale": 0.1, "when": {"mode": "^.10"}},
        {"name": "speed", "same_column": true, "scale": 0.1609344, "when": {"mode": "^.11"}},
        {"name": "cadence", "unit": "1/min", "when": {"smode": "^.1"}},
        {"name": "cadence", "when": {"mode": "^0"}, "optional": true},
        {"name": "altitude", "unit": "m", "when": {"smode": "^..1", "us_units": "^$"}},
        {"name": "altitude", "scale": 0.3048, "when": {"smode": "^..1", "us_units": "1"}},
        {"name": "altitude", "when": {"mode": "^1.0", "version": "105"}},
        {"name": "altitude", "scale": 0.3048, "when": {"mode": "^1.1", "version": "105"}},
        {"name": "altitude", "scale": 10, "when": {"mode": "^1.0", "version": "102"}},
        {"name": "altitude", "scale": 3.048, "when": {"mode": "^1.1", "version": "102"}},
        {"name": "power", "unit": "W", "when": {"smode": "^...1"}},
        {"when": {"smode": "^....(?:1|.1)"}},
        {"name": "power_balance", "unit": "% left", "same_column": true, "bits": [0, 8], "when": {"smode": "^....1"}},
        {"name": "pedalling_index", "unit": "%", "same_column": true, "bits": [8, 8], "when": {"smode": "^.....1"}},
        {"name": "air_pressure", "unit": "hPa", "when": {"smode": "^.{8}1"}}
      ]
    },
    {
      "name": "measurements", "when": {"interval": "^238$"},
      "after": "[HRData]", "until": "[", "time": {"cumulative": {"column": 1, "scale": 0.001}},
      "channels": [
        {"name": "rr_interval", "unit": "ms"},
        {"name": "heart_rate", "same_column": true, "inverse": 60000}
      ]
    },
    {
      "name": "laps", "after": "[IntTimes]", "until": "[", "record_start": "^\\d+:\\d", "more_columns": true,
      "time": {"elapsed": {"column": 1}},
      "channels": [
        {"name": "heart_rate", "unit": "1/min", "column": 2},
        {"name": "min_heart_rate", "unit": "1/min"},
        {"name": "mean_heart_rate", "unit": "1/min"},
        {"name": "max_heart_rate", "unit": "1/min"},
        {"name": "speed", "unit": "km/h", "column": 9, "scale": 0.1, "when": {"smode": "^1", "us_units": "^$"}},
        {"name": "speed", "column": 9, "scale": 0.1609344, "when": {"smode": "^1", "us_units": "1"}},
        {"name": "cadence", "unit": "1/min", "column": 10, "when": {"smode": "^.1"}},
        {"name": "altitude", "unit": "m", "column": 11, "when": {"smode": "^..1", "us_units": "^$"}},
        {"name": "altitude", "column": 11, "scale": 0.3048, "when": {"smode": "^..1", "us_units": "1"}},
        {"name": "distance", "unit": "m", "column": 18, "when": {"smode": "^1", "us_units": "^$"}},
        {"name": "distance", "column": 18, "scale": 0.9144, "when": {"smode": "^1", "us_units": "1"}},
        {"name": "power", "unit": "W", "column": 19, "when": {"smode": "^...1"}}
      ]
    }
  ]
}$$),

(true, 'suunto-sdf', 'Suunto t6 logs, as Training Manager exports them', $${
  "extensions": ["sdf"],
  "encoding": "windows-1252",
  "fields": [
    {"name": "name", "key": "NAME"},
    {"name": "clock", "key": "STARTTIME", "hidden": true},
    {"name": "interval", "key": "INTERVAL", "type": "number", "unit": "s"},
    {"name": "duration", "key": "DURATION", "type": "number", "unit": "s"},
    {"name": "distance", "key": "DISTANCE", "type": "number", "unit": "m"},
    {"name": "energy", "key": "TOTENERGYCONSUMPTION", "type": "number", "unit": "kcal"},
    {"name": "max_heart_rate", "key": "PERSONAL_MAXHR", "type": "number", "unit": "1/min"},
    {"name": "rest_heart_rate", "key": "PERSONAL_RESTINGHR", "type": "number", "unit": "1/min"},
    {"name": "weight", "key": "PERSONAL_WEIGHT", "type": "number", "unit": "kg"},
    {"name": "note", "key": "NOTES"}
  ],
  "start": {"value": "{clock}", "formats": ["%d.%m.%Y %H:%M.%S"]},
  "series": [
    {
      "name": "measurements", "after": "[POINTS]", "until": "[", "ignore": ["T6LAP"], "delimiter": ",",
      "time": {"clock": {"columns": [2, 3], "formats": ["%d.%m.%Y %H:%M.%S"]}},
      "channels": [
        {"name": "heart_rate", "unit": "1/min", "column": 7},
        {"name": "altitude", "unit": "m", "column": 4},
        {"name": "epoc", "unit": "ml/kg", "column": 8},
        {"name": "respiration_rate", "unit": "1/min"},
        {"name": "ventilation", "unit": "l/min"},
        {"name": "vo2", "unit": "ml/kg/min"},
        {"name": "energy_rate", "unit": "kcal/min"},
        {"name": "distance", "unit": "m", "column": 15, "optional": true},
        {"name": "speed", "unit": "km/h", "scale": 3.6, "optional": true},
        {"name": "cadence", "unit": "1/min", "optional": true},
        {"name": "temperature", "unit": "degrees Celsius", "optional": true}
      ]
    },
    {
      "name": "laps", "after": "[POINTS]", "until": "[", "ignore": ["T6LOG"], "delimiter": ",",
      "more_columns": true, "time": {"clock": {"columns": [2, 3], "formats": ["%d.%m.%Y %H:%M.%S"]}},
      "channels": [
        {"name": "duration", "unit": "s", "column": 9},
        {"name": "heart_rate", "unit": "1/min", "column": 13},
        {"name": "mean_heart_rate", "unit": "1/min"}
      ]
    },
    {
      "name": "beats", "after": "[CUSTOM1]", "until": "[", "time": {"cumulative": {"column": 1, "scale": 0.001}},
      "channels": [{"name": "rr_interval", "unit": "ms"}]
    }
  ]
}$$),

(true, 'timex-csv', 'Timex Trainer sessions with US dates', $${
  "extensions": ["csv"],
  "signature": "^\\W*\\[Timex Trainer Data File\\]",
  "encoding": "windows-1252",
  "fields": [
    {"name": "clock", "key": "Sessiondate", "hidden": true},
    {"name": "miles", "pattern": "speed\\((mph)\\)", "hidden": true},
    {"name": "sport", "key": "sportName"},
    {"name": "duration", "key": "duration", "type": "number", "unit": "s"},
    {"name": "note", "key": "description"}
  ],
  "start": {"value": "{clock}", "formats": ["%m/%d/%Y %I:%M:%S %p"]},
  "series": [
    {
      "name": "measurements", "after": "[recorded]", "skip_lines": 1, "until": "[", "delimiter": ",;\t",
      "headings": ["duration\\(s\\)", "\\bhr$", "speed\\(", "distance\\(", "flag$"],
      "time": {"elapsed": {"column": 1}},
      "channels": [
        {"name": "heart_rate", "unit": "1/min", "column": 2},
        {"name": "speed", "unit": "km/h", "when": {"miles": "^$"}},
        {"name": "speed", "scale": 1.609344, "when": {"miles": "."}},
        {"name": "distance", "unit": "m", "scale": 1000, "when": {"miles": "^$"}},
        {"name": "distance", "scale": 1609.344, "when": {"miles": "."}},
        {"name": "data_flag"}
      ]
    }
  ]
}$$),

-- The bits of the mode turn on steps, heart rate, the second and third axes, light and the inclinometer.
(true, 'actigraph-csv', 'ActiGraph activity counts, as ActiLife exports them without timestamps', $${
  "extensions": ["csv"],
  "signature": "Data File Created By ActiGraph",
  "encoding": "windows-1252",
  "fields": [
    {"name": "device", "line": 1, "pattern": "ActiGraph (\\S+)"},
    {"name": "serial_number", "pattern": "^\"?Serial Number: *(\\w+)"},
    {"name": "date_format", "line": 1, "pattern": "date format (\\S+)", "hidden": true, "map": {
      "M/d/yyyy": "%m/%d/%Y", "MM/dd/yyyy": "%m/%d/%Y", "d/M/yyyy": "%d/%m/%Y", "d/MM/yyyy": "%d/%m/%Y",
      "dd/MM/yyyy": "%d/%m/%Y", "d-M-yyyy": "%d-%m-%Y", "dd-MM-yyyy": "%d-%m-%Y", "d.M.yyyy": "%d.%m.%Y",
      "dd.MM.yyyy": "%d.%m.%Y", "yyyy-MM-dd": "%Y-%m-%d", "yyyy/M/d": "%Y/%m/%d", "yyyy/MM/dd": "%Y/%m/%d"}},
    {"name": "date", "pattern": "^\"?Start Date ([\\d./-]+)", "hidden": true},
    {"name": "clock", "pattern": "^\"?Start Time ([\\d:]+)", "hidden": true},
    {"name": "interval", "pattern": "Period \\(hh:mm:ss\\) ([\\d:]+)", "type": "number", "unit": "s"},
    {"name": "mode", "pattern": "Mode = (\\d+)", "type": "number"}
  ],
  "start": {"value": "{date} {clock}", "formats": ["{date_format} %H:%M:%S"]},
  "series": [
    {
      "name": "measurements", "skip_lines": 10, "ignore": ["Axis1"], "delimiter": ",;\t",
      "time": {"interval": "{interval}"},
      "channels": [
        {"name": "axis1", "unit": "counts", "whole": true},
        {"name": "axis2", "unit": "counts", "whole": true, "when": {"mode": {"bit": 2}}},
        {"name": "axis3", "unit": "counts", "whole": true, "when": {"mode": {"bit": 3}}},
        {"name": "steps", "when": {"mode": {"bit": 0}}},
        {"name": "heart_rate", "unit": "1/min", "when": {"mode": {"bit": 1}}},
        {"name": "light", "unit": "lx", "whole": true, "when": {"mode": {"bit": 4}}},
        {"name": "incline_off", "unit": "s", "when": {"mode": {"bit": 5}}},
        {"name": "incline_standing", "unit": "s", "when": {"mode": {"bit": 5}}},
        {"name": "incline_sitting", "unit": "s", "when": {"mode": {"bit": 5}}},
        {"name": "incline_lying", "unit": "s", "when": {"mode": {"bit": 5}}}
      ]
    }
  ]
}$$),

(true, 'actical-csv', 'Actical list exports', $${
  "extensions": ["csv"],
  "signature": "Actical List Export File",
  "encoding": "windows-1252",
  "fields": [
    {"name": "identity", "key": "Identity", "pattern": "^\"?[,;\t]\"?([^,;\t\"]*)"},
    {"name": "serial_number", "key": "Device Serial Number", "pattern": "^\"?[,;\t]\"?([^,;\t\"]*)"},
    {"name": "location", "key": "Device Location", "pattern": "^\"?[,;\t]\"?([^,;\t\"]*)"}
  ],
  "series": [
    {
      "name": "measurements", "after": "Epoch#", "skip_lines": 5, "delimiter": ",;\t",
      "headings": [null, null, null, "^date$", "^time$", "^activity counts", "^steps", "^energy", "intensity", "marker"],
      "time": {"clock": {"columns": [4, 5], "formats": [
        "%d-%b-%y %H:%M", "%d-%b-%y %H:%M:%S", "%d-%b-%Y %H:%M", "%d-%b-%Y %H:%M:%S"]}},
      "channels": [
        {"name": "activity", "unit": "counts", "whole": true, "column": 6},
        {"name": "steps"},
        {"name": "energy_rate", "unit": "kcal/min/kg"},
        {"name": "intensity", "unit": "1 sedentary, 2 light, 3 moderate, 4 vigorous"},
        {"name": "marker", "type": "flag"}
      ]
    }
  ]
}$$),

-- These files are downloaded whole, and their last line has no end.
(true, 'actiwatch-awd', 'Actiwatch activity and light', $${
  "extensions": ["awd"],
  "finished": true,
  "encoding": "windows-1252",
  "fields": [
    {"name": "identity", "line": 1},
    {"name": "date", "line": 2, "hidden": true},
    {"name": "clock", "line": 3, "hidden": true},
    {"name": "interval", "line": 4, "type": "number", "unit": "s", "map": {
      "1": "15", "2": "30", "4": "60", "8": "120", "20": "300", "81": "2", "C1": "5", "C2": "10"}},
    {"name": "serial_number", "line": 6}
  ],
  "start": {"value": "{date} {clock}", "formats": ["%d-%b-%y %H:%M", "%d-%b-%Y %H:%M", "%d-%b-%Y %H:%M:%S"]},
  "series": [
    {
      "name": "measurements", "skip_lines": 7, "decimal_comma": true, "time": {"interval": "{interval}"},
      "pattern": "^ *([0-9]+) *(?:, *([0-9]+(?:[.,][0-9]+)?))? *(M)? *$",
      "channels": [
        {"name": "activity", "unit": "counts"},
        {"name": "light", "unit": "lx"},
        {"name": "marker", "type": "flag"}
      ]
    }
  ]
}$$);

-- A dump leaves these rows out, so a change to one would be lost with the next restore.
CREATE FUNCTION vdb.keep_shipped_templates() RETURNS trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF OLD.shipped OR NEW.shipped THEN
        RAISE feature_not_supported USING
            MESSAGE = 'a shipped template cannot be added, changed or deleted',
            HINT = 'Copy its definition to a row with another name.';
    END IF;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION vdb.keep_shipped_templates IS 'Keeps the shipped rows of vdb.templates as they are';
CREATE TRIGGER keep_shipped AFTER INSERT OR UPDATE OR DELETE ON vdb.templates
    FOR EACH ROW EXECUTE FUNCTION vdb.keep_shipped_templates();
