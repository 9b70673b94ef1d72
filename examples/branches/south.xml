<?xml version="1.0" encoding="UTF-8"?>
<sales>
  <ticket number="1" date="2024-01-11"><item name="Bread" price="2.40"/><item name="Butter" price="3.10"/></ticket>
  <ticket number="2" date="2024-02-08"><item name="Tea" price="4.00"/></ticket>
  <ticket number="3" date="2024-02-23"><item name="Bread" price="2.40"/><item name="Tea" price="4.00"/></ticket>
</sales>
