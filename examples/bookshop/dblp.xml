<?xml version="1.0" encoding="ISO-8859-1"?>
<!-- In the format of dblp.xml. The books are invented. -->
<dblp>
  <book key="books/hp/Okafor98"><author>Ngozi Okafor</author><title>Foundations of Query Processing.</title><publisher>Harbour Press</publisher><year>1998</year></book>
  <book key="books/hp/Okafor04"><author>Ngozi Okafor</author><title>Distributed Transactions in Practice.</title><publisher>Harbour Press</publisher><year>2004</year></book>
  <book key="books/lv/Moller01"><author>S&#248;ren M&#248;ller</author><title>Semistructured Data and the Web.</title><publisher>Linden Verlag</publisher><year>2001</year></book>
  <book key="books/lv/MollerT07"><author>S&#248;ren M&#248;ller</author><author>Aiko Tanaka</author><title>Schema Mapping.</title><publisher>Linden Verlag</publisher><year>2007</year></book>
</dblp>
