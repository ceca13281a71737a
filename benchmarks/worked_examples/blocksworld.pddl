(define (problem example) (:domain blocksworld-4ops)
(:objects green pink grey)
(:init
; the green block is clear
(clear green)
; the hand is empty
(handempty)
; the green block is on top of the pink block
(on green pink)
; the pink block is on the table
(ontable pink)
; the grey block is on the table
(ontable grey)
; the grey block is clear
(clear grey)
)
(:goal (and
; My goal is that the pink block is on top of the grey block
(on pink grey)
; the grey block is on top of the green block
(on grey green)
)))
