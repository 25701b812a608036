<?xml version="1.0" encoding="UTF-8"?>
<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.08">
<BkToCstmrStmt><Stmt>
  <ElctrncSeqNb>52</ElctrncSeqNb>
  <Acct><Id><IBAN>NL02TEST0123456789</IBAN></Id><Ccy>EUR</Ccy></Acct>
  <Bal><Tp><CdOrPrtry><Cd>OPBD</Cd></CdOrPrtry></Tp><Amt Ccy="EUR">100.00</Amt><CdtDbtInd>DBIT</CdtDbtInd></Bal>
  <Bal><Tp><CdOrPrtry><Cd>CLBD</Cd></CdOrPrtry></Tp><Amt Ccy="EUR">327.00</Amt><CdtDbtInd>CRDT</CdtDbtInd></Bal>
  <TxsSummry><TtlNtries><NbOfNtries>2</NbOfNtries></TtlNtries><TtlDbtNtries><Sum>800.00</Sum></TtlDbtNtries></TxsSummry>
  <Ntry>
    <Amt Ccy="EUR">1227.00</Amt><CdtDbtInd>CRDT</CdtDbtInd><Sts><Cd>BOOK</Cd></Sts>
    <BookgDt><Dt>2026-03-16</Dt></BookgDt><ValDt><Dt>2026-03-17</Dt></ValDt><AcctSvcrRef>B1</AcctSvcrRef>
    <NtryDtls><TxDtls>
      <Amt Ccy="USD">1400.00</Amt><RltdPties><Dbtr><Pty><Nm>Adyen N.V.</Nm></Pty></Dbtr></RltdPties>
      <RmtInf><Ustrd>TX100200300XT batch 41</Ustrd></RmtInf>
    </TxDtls></NtryDtls>
  </Ntry>
  <Ntry>
    <Amt Ccy="EUR">800.00</Amt><CdtDbtInd>DBIT</CdtDbtInd><RvslInd>true</RvslInd><Sts><Cd>BOOK</Cd></Sts>
    <BookgDt><DtTm>2026-03-17T00:30:00+01:00</DtTm></BookgDt>
    <NtryDtls><TxDtls>
      <RltdPties><Cdtr><Pty><Nm>Ana Ruiz</Nm></Pty></Cdtr></RltdPties><RmtInf><Ustrd>Rent for March</Ustrd></RmtInf>
    </TxDtls></NtryDtls>
  </Ntry>
  <Ntry><Amt Ccy="EUR">5.00</Amt><CdtDbtInd>CRDT</CdtDbtInd><Sts><Cd>PDNG</Cd></Sts></Ntry>
</Stmt></BkToCstmrStmt>
</Document>
