<?xml version="1.0" encoding="UTF-8"?>
<organisation>
  <!-- A director is an id in the employee database. -->
  <department name="Development 1">
    <director>1</director>
    <office>Kyoto</office>
  </department>
  <department name="Development 2">
    <director>3</director>
    <office>Lagos</office>
  </department>
  <department name="Consulting">
    <director>4</director>
    <office>Prague</office>
  </department>
</organisation>
